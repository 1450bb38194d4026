from hyperbole.cli import main

main()

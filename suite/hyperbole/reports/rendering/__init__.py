"""Tables and plots in each output format."""

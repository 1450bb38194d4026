"""One module for each RecBole model that needs a correction or a faster implementation.

A module has its model's name in lower case, and the run keys of other built-in models do not depend on it. It defines
either or both of:

- A subclass with its parent's name, by which RecBole finds the default settings. Studies use it instead of the parent.
- `apply_patches()`, which corrects RecBole's class itself, so that a user's subclass inherits the correction. It must
  modify no other class.

Modules with a leading underscore hold mixins. This file must hold no code, because no built-in model's key covers it.
"""

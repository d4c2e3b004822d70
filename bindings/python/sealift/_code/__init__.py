"""Classes, functions and modules: by name if they are installed, and otherwise by value."""

"""The control methods. Importing a module registers those in it, which `main` sees to."""

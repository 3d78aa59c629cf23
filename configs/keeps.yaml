# The full encoding of 128 actions.
actions: keeps

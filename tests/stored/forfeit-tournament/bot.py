def act(observation, action_mask):
    raise RuntimeError("no move")

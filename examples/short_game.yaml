# Random rollouts in Python are slow, so openspiel_mcts.py plays a short game.
target: 2000
score_floor: -500

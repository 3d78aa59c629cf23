# 90% of the games are against snapshots from the latest checkpoints, and the rest against max-score.
self_play: 0.9
self_play_copies: 2

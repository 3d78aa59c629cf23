# Solo play for ten rounds. This config trained the pretrained solo `ppo`.
opponents: []

import first
import second


def play(observation, mask):
    return mask.nonzero()[0][first.INDEX + second.OFFSET]

"""The Gymnasium, all-seats and PettingZoo environments."""

from farkle_env.envs.kernels import SHAPE_REWARD, convert_return_to_result
from farkle_env.envs.sub_env import SHARED_ATTRIBUTES, SubEnv
from farkle_env.envs.vector import BaseVectorEnv
from farkle_env.envs.wrapper_stack import insert_innermost, iterate_wrappers

import gymnasium as gym
import pytest
from scipy import ndimage

from farkle_env import State

STATE = State((1, 3, 5, 6), (3_000, 10_050, 0), 2, 250, (0, 0, 2))


def create_reset_env(mode):
    env = gym.make("Farkle-v0", opponents=["random"] * 2, render_mode=mode)
    env.reset(options={"state": STATE})
    return env


def test_text_contains_dice_scores_and_turn(capsys):
    text = create_reset_env("ansi").render()
    assert all(
        part in text for part in ("3,000", "10,050", "2 farkles", "250 set aside", "last round", "> Player 2 (you)")
    )
    assert "".join(text.splitlines()[-4:]).count("o") == sum(STATE.dice)
    assert create_reset_env("human").render() is None
    assert text in capsys.readouterr().out


def test_image_pip_count_equals_roll_sum():
    frame = create_reset_env("rgb_array").render()
    assert frame.dtype == "uint8" and frame.shape[2] == 3
    assert ndimage.label((frame == 0x1C).all(axis=2))[1] == sum(STATE.dice)


@pytest.mark.parametrize("vector", [False, True])
def test_record_video_wrapper_writes_frames(tmp_path, vector):
    from moviepy import VideoFileClip

    options = {"rules": {"solo_rounds": 2}, "render_mode": "rgb_array", "actions": "compact"}
    if vector:
        env = gym.wrappers.vector.RecordVideo(gym.make_vec("FarkleSolo-v0", 2, **options), str(tmp_path / "videos"))
    else:
        env = gym.wrappers.RecordVideo(gym.make("FarkleSolo-v0", **options), str(tmp_path / "videos"))
    _, info = env.reset(seed=0)
    for _ in range(2):
        *_, info = env.step(info["action_mask"].argmax(axis=-1))
    env.close()
    with VideoFileClip(next(tmp_path.glob("videos/*.mp4"))) as clip:
        assert clip.n_frames >= 2

"""Print pip constraints for the lowest version that pyproject.toml allows of each dependency."""

import re
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for requirement in group:
            if lowest := re.match(r"([\w-]+)(?:\[\w+\])?>=([\d.]+)", requirement):
                print(f"{lowest[1]}=={lowest[2]}")

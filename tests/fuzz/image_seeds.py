import sys
from pathlib import Path

from small_images import images

for name, contents in images().items():
    (Path(sys.argv[1]) / name).write_bytes(contents)

"""Where the packaged configs and trained bundles are: inside an installed wheel, or beside a checkout's package."""

from pathlib import Path

PACKAGE = Path(__file__).parent
ROOT = PACKAGE if (PACKAGE / "configs").is_dir() else PACKAGE.parent
CONFIGS, BUNDLES = ROOT / "configs", ROOT / "bundles"

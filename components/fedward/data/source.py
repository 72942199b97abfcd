"""Where a dataset lies, and what the site has to say for it to be understood."""

from pathlib import Path

from fedward.study.section import Section


class Source(Section):
    path: Path
    """A folder, a manifest or an .npz file."""

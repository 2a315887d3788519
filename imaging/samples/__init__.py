"""The bundled pictures. README.md beside them gives their sources."""

from pathlib import Path

PHOTOS = ("astronaut", "cat", "coffee", "rocket")
STYLES = ("starry night", "pen hatching", "color dabs")


def sample_path(name: str) -> Path:
    return Path(__file__).with_name(f"{name.replace(' ', '-')}.jpg")

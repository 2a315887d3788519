"""`python -m comfy_restyle.cli`, the form that `torchrun` and `accelerate launch` take."""

from . import main

if __name__ == "__main__":
    raise SystemExit(main())

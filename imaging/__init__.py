"""What both engines need: files, color, masks and style mixes."""

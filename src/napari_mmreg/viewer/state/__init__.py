"""What the widgets share. Nothing here knows of Qt."""

"""What Runoff and other tools write: file names, span attributes and providers' words."""

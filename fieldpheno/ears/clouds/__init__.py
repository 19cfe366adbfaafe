"""Point cloud input and output."""

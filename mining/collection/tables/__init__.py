"""Labels kept as rows of images: how such files are found and loaded, and what their columns and cells mean."""

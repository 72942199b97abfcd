"""One reader for each way of laying out files. Each lists cases without decoding an image."""

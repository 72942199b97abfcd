"""From folders and tables to cases: one reader for each layout. None of them decodes an image."""

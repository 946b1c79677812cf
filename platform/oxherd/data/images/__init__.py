"""From an image file to pixels, and telling one photo from another."""

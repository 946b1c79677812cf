"""Images in any form, to the pixels that a network sees."""

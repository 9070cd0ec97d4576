"""Class-conditional generation of images, by flow matching."""

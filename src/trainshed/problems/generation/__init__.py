"""Class-conditional generation of pictures, by flow matching."""

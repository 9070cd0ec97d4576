"""Class-conditional image generation by flow matching: its settings, its steps and its UNet."""

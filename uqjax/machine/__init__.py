"""The devices and hosts that a program runs on, and how work is divided among them."""

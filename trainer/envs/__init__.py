"""Gymnasium environments as plants: making, randomizing and disturbing them."""

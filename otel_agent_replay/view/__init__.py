"""Derives what the viewers show about a run, so that `show`, the player and the HTML pages agree."""

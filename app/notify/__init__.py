"""Telling people what needs them, by webhook, mail or chat."""

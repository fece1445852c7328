"""Webhooks, and the queue of alerts that wait for delivery."""

"""Webhooks and aggregated APIs for both labs."""

"""All that needs torch. Nothing here is imported until an object or a message involves torch."""

PRICES = {"tea": 4, "mug": 10}


def discount(amount, percent):
    """The amount after taking off a percentage."""
    return amount - percent

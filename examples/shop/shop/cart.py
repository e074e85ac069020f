from shop.prices import PRICES, discount


def total(items, percent=0):
    """The price of a cart, given as {name: quantity}."""
    amount = sum(PRICES[name] for name in items)
    return discount(amount, percent)

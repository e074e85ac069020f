from shop.cart import total


def test_one_of_each():
    assert total({"tea": 1, "mug": 1}) == 14


def test_quantities():
    assert total({"tea": 3}) == 12


def test_discount():
    assert total({"mug": 1}, percent=20) == 8

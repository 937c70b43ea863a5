def weighted(x, w):
    return x * w

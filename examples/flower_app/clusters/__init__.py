"""An ordinary Flower app: a small torch model learns to tell ten clusters of points apart."""

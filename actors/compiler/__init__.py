"""From a route file to a `Route`. `grammar` lists the kinds of step, and the `*_steps` files build them."""

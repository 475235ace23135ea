"""What runs where: the queue, the slots and the pools."""

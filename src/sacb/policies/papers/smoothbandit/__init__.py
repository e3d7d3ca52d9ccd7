"""SmoothBandit (Hu, Kallus and Mao 2019), in epochs and simplified."""

"""What the maps are worth to the next network: segmentation, classification, and the paper's study."""

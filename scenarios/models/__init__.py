"""What a transformer is and how it is laid out over devices, and Hugging Face configs."""

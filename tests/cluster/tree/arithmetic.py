def halves(numbers):
    return numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]

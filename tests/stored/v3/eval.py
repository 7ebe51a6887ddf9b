async def generate(task, call):
    call.usage(input_tokens=100, output_tokens=10 * (1 + call.candidate), model="small")
    return f"Story {call.candidate} is " + "very " * ((int(task.input) + call.candidate) % 5)


async def verify(task, output, call):
    call.no_model()
    return min(3, output.count("very"))


def grade(answer, reference):
    return 1 + answer.count("very")

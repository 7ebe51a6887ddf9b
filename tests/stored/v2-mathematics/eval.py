from runoff import extractors, graders

extract = extractors.boxed
grade = graders.math


async def generate(task, call):
    call.no_model()
    answer = task.input.split(";")[call.candidate]
    return rf"It is \boxed{{{answer}}}."

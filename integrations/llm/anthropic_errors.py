"""`anthropic` takes any error but its own for a lost connection: it sleeps, and tries again.

So a refusal is raised to it as an error of both kinds, which it lets through.
"""

import anthropic

import reins


class BudgetExceededError(reins.BudgetExceededError, anthropic.AnthropicError):
    pass


class CallRefusedError(reins.CallRefusedError, anthropic.AnthropicError):
    pass


def passed_through(refusal: reins.BudgetExceededError | reins.CallRefusedError) -> Exception:
    if isinstance(refusal, reins.BudgetExceededError):
        return BudgetExceededError(refusal.limit, refusal.allowed, refusal.needed, refusal.owner)
    return CallRefusedError(*refusal.args)

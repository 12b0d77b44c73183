"""The real SDKs against a provider that keeps its own bill."""

from support.provider import Reply

from .sdks import WAYS, held, workflow_of


def test_each_way_of_asking_is_charged_what_the_provider_bills(app, run, provider):
    provider.answer = lambda request: Reply(
        output_tokens=333, cache_read_tokens=0 if request.format == "embeddings" else 20
    )
    for way in WAYS:
        status = run(workflow_of(app, way.handler(way.sdk(provider)), name=str(way)))

        assert status.failure is None, way
        [charge], request = app.charges(run_id=status.id, kind="hold"), provider.requests[-1]
        assert (charge.cost_units, charge.estimated) == (request.cost, False), way
        assert charge.labels == {"model": way.model}
        assert charge.quantities == {
            "input_tokens": request.input_tokens,
            "output_tokens": request.output_tokens,
        }
        assert 0 < request.cost < held(app, status.id)[0]

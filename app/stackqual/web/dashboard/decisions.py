"""A pull's page of approvals, waivers and own policy, with their forms."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Depends, Response
from fastapi.responses import RedirectResponse
from pydantic import ValidationError

from stackqual.domain.decisions import (
    ApprovalRequest,
    Kind,
    OwnPolicyRequest,
    WaiverRequest,
    person,
)
from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.services.judging.policies import policy_of
from stackqual.services.lookup import find_pull
from stackqual.services.reviews import decisions
from stackqual.services.views.decisions import listing, present
from stackqual.services.views.layers import standing_layer
from stackqual.services.views.paging import Window
from stackqual.web.access import Maintainer, Reviewer
from stackqual.web.dashboard.rendering import check_page, render
from stackqual.web.dashboard.visit import PullVisit
from stackqual.web.errors import status_of
from stackqual.web.parameters import Number, PageNumber

router = APIRouter(prefix="/{owner}/{name}/pull/{number}/decisions", include_in_schema=False)


class _Page(PullVisit):
    def fields(self, *names: str) -> dict[str, str | None]:
        given = {name: self.form.get(name, "") for name in ("head", *names)}
        return {**given, "change": self.form.get("change")}

    def show(
        self, page: int = 1, refused: str = "", error: str = "", status: int = 200
    ) -> Response:
        with self.context.database.read() as session:
            row = find_pull(session, *self.pull)
            layer, judged = standing_layer(session, row), present(session, row)
            listed = listing(session, row, Window(page, 100))
        check_page(page, listed.pages)
        policy = policy_of(judged.inputs.policy) if judged else None
        gates = policy.gates if policy else {}
        return render(
            self.request,
            "decisions.html",
            status=status,
            layer=layer,
            decisions=listed,
            stack=judged.inputs.stack if judged else None,
            gates={name: gate.waives_items for name, gate in gates.items()},
            me=self.access.caller.actor,
            is_author=person(self.access.caller.actor) == person(layer.pull.author),
            may_review=self.may_review,
            may_maintain=self.may_maintain,
            refused=refused,
            error=error,
            typed=self.form,
        )

    def submit(self, name: str, action: Callable[[], object]) -> Response:
        """A refused form is shown again with what was typed."""
        try:
            action()
        except NotFoundError:
            raise
        except ValidationError as error:
            first = error.errors()[0]
            why = f"{first['loc'][0]}: {first['msg'].removeprefix('Value error, ')}."
            return self.show(1, name, why[0].upper() + why[1:], 400)
        except StackqualError as error:
            return self.show(1, name, str(error), status_of(error))
        return RedirectResponse(f"/{self.repository.name}/pull/{self.number}/decisions", 303)


Shown = Annotated[_Page, Depends()]


@router.get("")
def decisions_page(shown: Shown, page: PageNumber = 1) -> Response:
    return shown.show(page)


@router.post("/approvals")
def approve_change_form(page: Shown, by: Reviewer) -> Response:
    def approve() -> None:
        asked = ApprovalRequest.model_validate(page.fields("reason"))
        decisions.approve_change(page.context, *page.pull, asked, by)

    return page.submit("approve", approve)


@router.post("/waivers")
def waive_form(page: Shown, by: Maintainer) -> Response:
    def waive() -> None:
        lines = page.form.get("items", "").split("\n")
        items = [line.strip() for line in lines if line.strip()]
        asked = WaiverRequest.model_validate({**page.fields("gate", "reason"), "items": items})
        decisions.waive(page.context, *page.pull, asked, by)

    return page.submit("waive", waive)


@router.post("/own-policy")
def allow_own_policy_form(page: Shown, by: Maintainer) -> Response:
    def allow() -> None:
        asked = OwnPolicyRequest.model_validate(page.fields("reason"))
        decisions.allow_own_policy(page.context, *page.pull, asked, by)

    return page.submit("allow", allow)


@router.post("/{kind}/{id}/withdraw")
def withdraw_decision_form(page: Shown, kind: Kind, id: Number, by: Reviewer) -> Response:
    def withdraw() -> None:
        decisions.withdraw(page.context, *page.pull, kind, id, by, maintains=page.may_maintain)

    return page.submit("withdraw", withdraw)

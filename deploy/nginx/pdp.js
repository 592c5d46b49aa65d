// Lets a request through only if pdp admits it.

async function check(r) {
    if (!r.variables.team) return refuse(r, 401, "The API key is unknown.");
    let model;
    try {
        model = JSON.parse(r.requestText).model;
    } catch (error) {}
    if (typeof model !== "string") return refuse(r, 400, "The body must be JSON that names a model.");

    const reply = await ask(r, "Admit", { caller: { team: r.variables.team }, model });
    if (reply.status === 400) return refuse(r, 400, JSON.parse(reply.responseText).message);
    if (reply.status !== 200) return refuse(r, 503, "The request cannot be checked.");
    const answer = JSON.parse(reply.responseText);
    if (!answer.allowed) {
        if (answer.retryAfter) r.headersOut["Retry-After"] = String(Math.ceil(parseFloat(answer.retryAfter)));
        return refuse(r, answer.httpStatus, answer.message);
    }
    // This script never reads the provider's answer, so it closes the ticket at once.
    await ask(r, "Settle", { ticket: answer.ticket, used: { tokens: 0, microUsd: 0 } });
    r.internalRedirect("@provider");
}

function ask(r, method, request) {
    return r.subrequest(`/pdp.v1.MeterService/${method}`, { method: "POST", body: JSON.stringify(request) });
}

function refuse(r, status, message) {
    r.headersOut["Content-Type"] = "application/json";
    r.return(status, JSON.stringify({ error: { message } }));
}

export default { check };

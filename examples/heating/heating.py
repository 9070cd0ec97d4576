import torch
from torch import nn


def network(inputs):
    return nn.Sequential(nn.BatchNorm1d(inputs), nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 1))


def tensor(table, device="cpu"):
    return torch.tensor(table.to_numpy("float32"), device=device)


def fit(train, val, run):
    x, val_x = (tensor(each.drop(columns=run.target), run.device) for each in (train, val))
    y, val_y = (tensor(each[[run.target]], run.device) for each in (train, val))
    model = network(x.shape[1]).to(run.device)
    optimizer = torch.optim.Adam(model.parameters(), run.params["lr"])
    start = 0
    if run.resume_from:
        saved = torch.load(run.resume_from / "state.pt", map_location=run.device)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        start = saved["epoch"]

    for epoch in range(start + 1, run.params["epochs"] + 1):
        torch.manual_seed(run.seed + epoch)  # So that a resumed run shuffles as an unbroken one does.
        model.train()
        for rows in torch.randperm(len(x)).tensor_split(max(len(x) // 32, 1)):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x[rows]), y[rows]).backward()
            optimizer.step()
        model.eval()
        run.log({"val_loss": nn.functional.mse_loss(model(val_x), val_y).item()}, epoch)
        with run.checkpoint() as folder:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
            torch.save(state, folder / "state.pt")

    torch.save(model.cpu().state_dict(), run.model_dir / "weights.pt")


def load(model_dir):
    weights = torch.load(model_dir / "weights.pt")
    model = network(len(weights["0.weight"]))
    model.load_state_dict(weights)
    model.eval().requires_grad_(False)
    return lambda table: model(tensor(table)).numpy()

module example.com/tenon-lab-app

go 1.26
